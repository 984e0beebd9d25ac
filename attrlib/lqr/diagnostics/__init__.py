"""The audit: screening, model choice, verdict, planning and report."""
