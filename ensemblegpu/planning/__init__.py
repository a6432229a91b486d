"""A problem and its options become a plan of jobs. Nothing is run here."""
