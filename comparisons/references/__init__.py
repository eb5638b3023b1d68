"""What results are set beside: published figures, stored runs and the predictions of theory."""
