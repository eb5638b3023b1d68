"""What a latent state is trained to predict: losses, named objectives and latent-state diagnostics."""
