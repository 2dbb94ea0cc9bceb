"""What happens when a trace has ended: its text files are written, and its peaks are printed."""
