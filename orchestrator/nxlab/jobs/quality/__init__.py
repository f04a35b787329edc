"""These modules store a job's data set, fit it to the workload, run it and score the outputs."""
