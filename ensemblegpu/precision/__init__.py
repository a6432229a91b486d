"""Finds the numbers that a kernel's type cannot hold, and refuses those that change a result.

Rounding a number in its last digit is what the type means. A number is *lost* if it overflows,
underflows, or is so large that its units are rounded. An input, such as a Julian date, is lost
already if its tenths are. A loss is judged by its effect: the model is evaluated in a wider
type, once as it is and once with its losses, which agree exactly otherwise.
"""
