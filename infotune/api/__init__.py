"""What `import infotune` offers beside `load_model`: searching, and reading a study."""
