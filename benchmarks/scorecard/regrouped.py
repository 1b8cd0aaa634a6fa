"""Expressions, each with other forms that are equivalent algebra."""

REGROUPED = {
    "a + b + c": ("a + (b + c)", "c + a + b"),
    "a - b + c - d": ("(a + c) - (b + d)",),
    "a * b * c": ("a * (b * c)",),
    "(a + b) * c": ("a * c + b * c",),
    "a * b + a * c": ("a * (b + c)",),
    "a * (1 + b) + c": ("a * b + (a + c)",),
    "a + 0.9 * (b - a)": ("b - (b - a) * 0.1", "0.1 * a + 0.9 * b"),
    "a * b / (abs(c) + 1)": ("a * (b * (1 / (abs(c) + 1)))",),
    "tanh(a * 0.3 + b - c)": ("tanh(a * 0.3 + (b - c))",),
    "(a - b) / sqrt(abs(c) + 0.01) * d + e": (
        "(a - b) * (d * rsqrt(abs(c) + 0.01)) + e",
        "a * (d / sqrt(abs(c) + 0.01)) + (e - b * (d / sqrt(abs(c) + 0.01)))",
    ),
}
