from kernelproof_cli.formats import load_problems


def described(*sources):
    """Each problem's signature in short, with the output's dtype where the problem names one."""
    return [
        (str(problem.signature) + ("" if problem.out_dtype is None else f" -> {problem.out_dtype}")).replace(
            "float", "f"
        )
        for problem in load_problems(sources).problems
    ]
