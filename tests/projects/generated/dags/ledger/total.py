# ---
# python_callable: main
# dependencies: [opening]
# ---


def main():
    return 42
