"""From tables to statistics, figures and a PDF. This package knows no plant and no agent."""
