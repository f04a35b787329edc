"""The lab's Scenario Runners: registering them and building them."""
