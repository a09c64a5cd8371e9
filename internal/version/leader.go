package version

// LeaderSuffix ends the name under which a scheduler holds its Lease. It tells the controller that the scheduler knows
// reclaimed pods which request nothing.
const LeaderSuffix = "_pod-format-2"
