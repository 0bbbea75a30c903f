# A Sidekiq job. Run as a program, it queues two.
require "sidekiq"

class Charge
  include Sidekiq::Worker

  def perform(order)
    sleep 2
    Sidekiq.redis { |redis| redis.incr("charged:#{order}") }
  end
end

[1, 2].each { |order| Charge.perform_async(order) } if $PROGRAM_NAME == __FILE__
