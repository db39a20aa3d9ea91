// Loads a page again while it waits for the trainer.

setTimeout(() => location.reload(), 1000);
