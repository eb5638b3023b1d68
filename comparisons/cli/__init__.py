"""The command line: flags, printing, and the tools."""
