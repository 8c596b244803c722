"""Events in any detector of flat modules: its table, its setup, and a stepper of our own."""
