"""These modules show models and jobs in Model Explorer."""
