"""The report as HTML, Markdown, LaTeX and CSV, and the model card."""
