"""Lets a test see whether a tool's body really ran."""


def ran(tool: str) -> None:
    with open("ran.log", "a") as file:
        print(tool, file=file)
