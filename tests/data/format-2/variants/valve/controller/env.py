# valve.py
def act(obs, key):
    return 1 - 0.9 * obs
