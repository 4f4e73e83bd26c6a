class Agent: pass
