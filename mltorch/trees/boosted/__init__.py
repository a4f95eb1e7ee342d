"""Growing the gradient-boosted trees of `MultiLabelBoosting`."""
