"""Living in a Python process with other libraries: warnings, forks, extras and their arrays."""
