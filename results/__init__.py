"""The kept studies, and what rebuilds the docs from them. It is not part of the installed package."""
