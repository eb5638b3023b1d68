"""The template of the noisy-TV study: its figure, the claims of theory, and scores by loudness."""
