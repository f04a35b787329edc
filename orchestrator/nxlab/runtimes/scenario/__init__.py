"""Arm's Scenario Runner runs VGFs and shaders, as a scenario.json lays them out."""
