"""What can be read off a function's IR: where it switches in time, and where it may jump."""
