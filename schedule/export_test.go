package schedule

import "time"

// SetWallClock replaces the wall clock of a scheduler that has no jobs yet.
func (s *Scheduler) SetWallClock(now func() time.Time) { s.wallNow = now }
