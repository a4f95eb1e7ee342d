"""Growing and pruning C4.5 trees, with the results of Weka's J48."""
