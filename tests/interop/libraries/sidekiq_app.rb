# Sidekiq, with a server process that loads this same file.

require "sidekiq"
require "sidekiq/api"

Sidekiq.options[:poll_interval_average] = 0.2

class Double
  include Sidekiq::Worker

  def perform(list, number)
    Sidekiq.redis { |redis| redis.rpush(list, number * 2) }
  end
end

class Flaky
  include Sidekiq::Worker

  def perform
    Sidekiq.redis do |redis|
      attempt = redis.incr("attempts")
      raise "not yet" if attempt == 1

      redis.rpush("flaky", "done on attempt #{attempt}")
    end
  end
end

class Broken
  include Sidekiq::Worker
  sidekiq_options retry: 0

  def perform
    raise "always fails"
  end
end

def take(list)
  Sidekiq.redis { |redis| redis.blpop(list, timeout: 60).last }
end

unless Sidekiq.server?
  Double.perform_in(1, "delayed", 7)
  Sidekiq::Client.push_bulk("class" => Double, "args" => (0...20).map { |number| ["plain", number] })
  [Flaky, Broken].each(&:perform_async)
  puts "before: #{Sidekiq::Stats.new.enqueued} enqueued, #{Sidekiq::ScheduledSet.new.size} scheduled"

  server = spawn("sidekiq", "--require", File.expand_path(__FILE__), "--concurrency", "3", out: :err)
  begin
    puts "sum of 20 results: #{20.times.sum { take("plain").to_i }}"
    # The first retry is due after many seconds, so do what the web page's Retry button does.
    sleep 0.05 while Sidekiq::RetrySet.new.size.zero?
    Sidekiq::RetrySet.new.retry_all
    puts "flaky: #{take("flaky")}"
    puts "delayed: #{take("delayed")}"
  ensure
    Process.kill("TERM", server)
    Process.wait(server)
  end
  stats = Sidekiq::Stats.new
  puts "after: #{stats.processed} processed, #{stats.failed} failed, #{stats.dead_size} dead, #{stats.enqueued} enqueued"
end
