"""The driver's side: it plans a study, chooses and stops its trials, and runs the seeds."""
