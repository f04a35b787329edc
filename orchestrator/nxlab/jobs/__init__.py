"""The life of a job, as DBOS workflows."""
