"""Sources of training windows, and the files of offline datasets. They know no model."""
