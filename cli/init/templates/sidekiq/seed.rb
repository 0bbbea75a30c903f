# Enqueues the jobs of one run. Two or three that compete for the same data are enough.
require_relative "jobs"

[1, 2].each { |order_id| SampleChargeJob.perform_async(order_id) }
