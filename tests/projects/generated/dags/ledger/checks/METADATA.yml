tooltip: Checks the total
prefix_group_id: true
dependencies: [total]
