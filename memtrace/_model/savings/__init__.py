"""What to change in a program, and how far its peak will fall. docs/savings.md has the rules."""
