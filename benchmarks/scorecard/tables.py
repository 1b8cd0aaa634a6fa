"""Prints figures as Markdown tables."""


def percent(outcomes, test):
    return f"{sum(map(test, outcomes)) / len(outcomes):.2%}" if outcomes else ""


def share(outcomes, test):
    return f"{sum(map(test, outcomes)):,} ({percent(outcomes, test)})" if outcomes else ""


def print_table(headers, rows):
    for row in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(row)} |")
    print()
