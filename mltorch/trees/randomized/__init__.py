"""Growing the extremely randomised trees of `MultiLabelForest`."""
