# Loads the application, and defines a sample job.
require "sidekiq"

rails_environment = File.expand_path("../config/environment.rb", __dir__)
require rails_environment if File.exist?(rails_environment)
$stdout.sync = true

class SampleChargeJob
  include Sidekiq::Worker

  def perform(order_id)
    Sidekiq.redis { |redis| redis.hincrby("charges", order_id, 1) }
  end
end
