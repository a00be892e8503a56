"""The driver's side: planning, choosing and stopping trials, re-runs, and tracking."""
