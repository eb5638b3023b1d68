"""The sections of each report template: text, tables and figures, in order."""
