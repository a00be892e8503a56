"""The kinds of task, their metrics, the decision rule and the statistics."""
