package hidden

func NotPublic() {}
