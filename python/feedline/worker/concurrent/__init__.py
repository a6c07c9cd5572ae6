"""Has several samples under way in one worker, for `fetch_concurrency` and `async def`."""
