"""The benchmarks, the readers of users' files, and a task's rows in memory."""
