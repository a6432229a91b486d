"""Special functions of real IR values, smooth enough to be differentiated as they stand."""
