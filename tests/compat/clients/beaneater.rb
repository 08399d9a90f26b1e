# Usage: ruby beaneater.rb PORT. Prints what a session with Beaneater sees.
require 'beaneater'

queue = Beaneater.new("127.0.0.1:#{ARGV[0]}")
tube = queue.tubes['mail']
tube.put('later', pri: 5, delay: 100)
id = tube.put("héllo\r\nworld", pri: 1, ttr: 60)[:id]
p tube.peek(:ready).body, tube.peek(:delayed).body, tube.peek(:buried)

job = tube.reserve
p job.id == id, job.reserved?, job.tube, job.ttr
job.touch
job.release(pri: 2)
job = tube.reserve(0)
job.bury
p job.stats.state, job.stats.reserves, job.stats.releases, queue.jobs.find(id).body
p tube.kick(10)[:id]
tube.peek(:delayed).kick

tube.pause(100)
begin
  tube.reserve(0)
rescue Beaneater::TimedOutError => e
  p e.status
end
tube.pause(0)

queue.jobs.register('mail') do |each|
  p each.body
  queue.jobs.stop! if each.body == 'later'
end
queue.jobs.process!
p job.exists?, queue.jobs.find(id)

3.times { tube.put('spare') }
tube.clear
p queue.tubes.all.map(&:name), queue.tubes.watched.map(&:name), queue.tubes.used.name
p tube.stats.current_jobs_ready, tube.stats.cmd_delete, queue.stats.total_jobs, queue.stats.keys
queue.close
puts 'done'
