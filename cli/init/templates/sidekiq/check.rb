# Exits with 0 if the result is correct, and otherwise prints `kind: detail`.
require_relative "jobs"

[1, 2].each do |order_id|
  charge_count = Sidekiq.redis { |redis| redis.hget("charges", order_id) }.to_i
  kind = charge_count.zero? ? "lost-order" : "duplicate-charge"
  abort "#{kind}: order #{order_id} was charged #{charge_count} times" unless charge_count == 1
end
