"""From a log to a controller: preprocessing, estimation, uncertainty, design, validation. `fit` runs the stages."""
