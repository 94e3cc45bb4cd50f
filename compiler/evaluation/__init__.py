"""The task's own metric, for the float model and for the kmodel, on a data set that is read one sample at a time."""
