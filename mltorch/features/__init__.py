"""From the containers that users pass to the matrices that learners read."""
