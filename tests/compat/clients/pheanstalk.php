<?php
// Usage: php pheanstalk.php PORT. Prints what a session with Pheanstalk sees.
require 'Pheanstalk/autoload.php';

use Pheanstalk\Exception\DeadlineSoonException;
use Pheanstalk\Exception\JobNotFoundException;
use Pheanstalk\Pheanstalk;

function show(string $label, $value): void
{
    echo $label, ': ', json_encode($value), "\n";
}

function pick($stats, array $keys): array
{
    return array_map(fn ($key) => $stats[$key], $keys);
}

$queue = Pheanstalk::create('127.0.0.1', (int) $argv[1]);
$queue->useTube('mail');
$queue->put('later', 5, 100, 60);
$first = $queue->put("héllo\r\nworld", 1, 0, 60);
show('ready', $queue->peekReady()->getData());
show('delayed', $queue->peekDelayed()->getData());

// Laravel's poll, which takes `reserves` for the attempt.
for ($attempt = 1; $attempt <= 3; $attempt++) {
    $queue->watchOnly('mail');
    show('watched', $queue->listTubesWatched(true));
    $job = $queue->reserveWithTimeout(0);
    show('same id', $job->getId() === $first->getId());
    show('job', pick($queue->statsJob($job), ['tube', 'state', 'pri', 'reserves', 'releases', 'file']));
    $queue->touch($job);
    $attempt < 3 ? $queue->release($job, 2, 0) : $queue->bury($job);
}
show('empty', $queue->reserveWithTimeout(0));
show('buried', $queue->peekBuried()->getData());
show('kicked', $queue->kick(10));
$queue->kickJob($queue->peekDelayed());
show('peeked', $queue->peek($first)->getData());
$queue->pauseTube('mail', 100);
show('paused', $queue->reserveWithTimeout(0));
$queue->resumeTube('mail');
$queue->delete($queue->reserve());
$queue->delete($queue->reserve());
try {
    $queue->delete($first);
} catch (JobNotFoundException $error) {
    show('deleted twice', 'not found');
}
$queue->put('brief', 0, 0, 1);
$queue->reserve();
try {
    $queue->reserve();
} catch (DeadlineSoonException $error) {
    show('second reserve', 'deadline soon');
}
show('tubes', $queue->listTubes());
show('used', $queue->listTubeUsed(true));
show('tube', pick($queue->statsTube('mail'), ['name', 'total-jobs', 'cmd-delete', 'current-using']));
show('stats keys', array_keys((array) $queue->stats()));
echo "done\n";
