"""This package reads and checks the files that users give: models, scenarios, tensors and data sets."""
