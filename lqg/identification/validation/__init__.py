"""Stage 5: test the assumptions of the model, and predict the performance of the controller."""
