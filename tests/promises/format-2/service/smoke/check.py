def check():
    import soundfile

    assert soundfile.available_formats()
